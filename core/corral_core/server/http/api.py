"""Corral's own routes."""

from aiohttp import web

from corral_core.server.brake_service import ControlService
from corral_core.server.engine import Engine
from corral_core.server.http.queries import get, post
from corral_core.server.queries.query_service import QueryService
from corral_proto import brakes, charges, flow, pricing, query, whatif


def routes(engine: Engine) -> list[web.RouteDef]:
    service = QueryService(engine)
    return [
        get("/api/v1/queues", service.ListQueues, query.ListRequest),
        get("/api/v1/applications", service.ListApplications, query.ListApplicationsRequest),
        get("/api/v1/nodes", service.ListNodes, query.ListRequest),
        get("/api/v1/why", service.Why, query.WhyRequest),
        get("/api/v1/market", service.Market, pricing.MarketRequest),
        get("/api/v1/flow", service.Flow, flow.FlowRequest),
        get("/api/v1/usage", service.Usage, charges.UsageRequest),
        get("/api/v1/brakes", service.ListBrakes, brakes.ListBrakesRequest),
        post("/api/v1/brakes", ControlService(engine).SetBrake, brakes.SetBrakeRequest),
        post("/api/v1/preview", service.Preview, whatif.PreviewRequest),
        post("/api/v1/quote", service.Quote, pricing.QuoteRequest),
    ]
