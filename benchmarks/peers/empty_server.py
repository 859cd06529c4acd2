"""empty_server.py PORT: grpcio with a handler that does nothing, the ceiling for any unary server in Python."""

import sys

import grpc
import uvloop


async def answer(request, context):
    return b""


async def main():
    methods = {"ModelInfer": grpc.unary_unary_rpc_method_handler(answer)}
    server = grpc.aio.server(handlers=[grpc.method_handlers_generic_handler("inference.GRPCInferenceService", methods)])
    server.add_insecure_port(f"127.0.0.1:{sys.argv[1]}")
    await server.start()
    await server.wait_for_termination()


uvloop.run(main())
