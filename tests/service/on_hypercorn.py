"""on_hypercorn.py MODEL...: the application on a second ASGI server, with gRPC and HTTP on one port."""

import asyncio
import json
import socket
import sys

from hypercorn import Config
from hypercorn.asyncio import serve

from latentd_service.crew import Crew
from latentd_service.engine.watcher import Watcher
from latentd_service.settings import ServerOptions


async def main():
    crew = Crew(ServerOptions(sys.argv[1:], threads=1, read_timeout=1))
    await Watcher(sys.argv[1:], crew.first.registry, crew.publish).start()
    listener = socket.create_server(("127.0.0.1", 0))
    port = listener.getsockname()[1]
    print(json.dumps({"grpc_port": port, "http_port": port}), file=sys.stderr, flush=True)
    config = Config.from_mapping(bind=[f"fd://{listener.fileno()}"], keep_alive_max_requests=10**9, loglevel="ERROR")
    crew.first.application.exchanges.headers_can_end = False
    await serve(crew.first.application.serve, config, mode="asgi")


asyncio.run(main())
