"""The generated messages, and calls, rows, results and errors to messages and back."""

SERVICE = "latentd.v1.LatentService"
MAX_MESSAGE_BYTES = 64 * 2**20
