"""Clients that merge concurrent calls onto a gRPC stream."""

from latentd.client.clients import AsyncClient, Client

__all__ = ["AsyncClient", "Client"]
