"""Serves a workspace's flows to a Prefect server."""

import asyncio
import platform
from pathlib import Path
from typing import Any
from uuid import UUID

import prefect
from prefect.client.schemas.actions import DeploymentScheduleCreate
from prefect.client.schemas.schedules import CronSchedule
from prefect.exceptions import ObjectNotFound
from prefect.server.schemas.core import DeploymentSchedule
from prefect.settings import PREFECT_API_URL
from prefect.types.entrypoint import EntrypointType

from csteer.errors import UserError
from csteer.flows.ablate import ablate
from csteer.flows.build import build_vectors
from csteer.flows.evaluate import evaluate_version
from csteer.flows.pipeline import check_server
from csteer.tasks.progress import say

FLOWS: tuple[Any, ...] = (build_vectors, evaluate_version, ablate)
CRON_SLUG = "csteer-deploy"
_OWNER = "Served from "


def serve_workspace(root: Path, name: str, cron: str | None, take_over: bool = False) -> None:
    if not PREFECT_API_URL.value():
        raise UserError(
            "deploy needs a Prefect server: run `prefect server start`, then set PREFECT_API_URL=http://127.0.0.1:4200/api"
        )
    try:
        schedule = CronSchedule(cron=cron) if cron else None
        owner = f"{_OWNER}{platform.node()}:{root}"
        deployments = [
            flow.to_deployment(
                name,
                description=owner,
                version=owner,
                version_type="prefect:simple",  # any other posts git's remote, with the token that its URL may hold
                entrypoint_type=EntrypointType.MODULE_PATH,
            )
            for flow in FLOWS
        ]
    except (ValueError, prefect.exceptions.InvalidNameError) as error:
        raise UserError(f"check --name, and that --cron has five fields such as '0 3 * * *': {error}") from None
    with prefect.get_client(sync_client=True) as client:
        check_server(client)
        for deployment in deployments:
            _renew(client, deployment, take_over)
        _set_schedule(client, builds := deployments[0].apply(), schedule)
        say(_next_run(client.read_deployment(builds)))
    say(f"Serving until stopped. Start a build with: prefect deployment run build-vectors/{name} --watch")
    # Pausing at the end would hide whether the user had paused it.
    prefect.serve(*deployments, limit=1, pause_on_shutdown=False, print_starting_message=False)


def _renew(client: Any, deployment: Any, take_over: bool) -> None:
    """Of a deployment that exists, only the code is renewed. The rest is the user's to set in Prefect."""
    name = deployment.full_name
    try:
        present = client.read_deployment_by_name(name)
    except ObjectNotFound:
        deployment.model_fields_set.discard("schedules")
        return
    if present.version != deployment.version and not take_over:  # the description can be edited, and this cannot
        raise UserError(
            f"{name} belongs to another workspace ({present.version}); choose another --name or, if that is this one "
            "before a move or a new host name, add --take-over, which keeps its schedules"
        )
    deployment.paused = present.paused
    if present.paused:
        say(f"{name} is paused, and stays so until you resume it in Prefect.")
    renewed = {"entrypoint", "version", "paused"}
    if present.description == present.version:
        renewed.add("description")
    deployment.model_fields_set.intersection_update(renewed)  # Prefect sends only these


def _set_schedule(client: Any, deployment: UUID, wanted: CronSchedule | None) -> None:
    """--cron decides over one schedule, known by its slug."""
    present = client.read_deployment_schedules(deployment)
    if ours := next((each for each in present if each.slug == CRON_SLUG), None):
        if not wanted:
            client.delete_deployment_schedule(deployment, ours.id)
            say("The schedule from an earlier --cron is removed. Those made in Prefect stay.")
        elif getattr(ours.schedule, "cron", None) != wanted.cron:
            client.update_deployment_schedule(deployment, ours.id, schedule=wanted)
    elif wanted and not any(each.active and getattr(each.schedule, "cron", None) == wanted.cron for each in present):
        client.create_deployment_schedules(deployment, [DeploymentScheduleCreate(schedule=wanted, slug=CRON_SLUG)])


def _next_run(deployment: Any) -> str:
    # Only the server's classes can tell a schedule's dates.
    schedules = [
        DeploymentSchedule(schedule=each.schedule.model_dump()) for each in deployment.schedules if each.active
    ]
    dates = [date for each in schedules for date in asyncio.run(each.schedule.get_dates(n=1))]
    if dates and not deployment.paused:
        return f"The next scheduled build is at {min(dates):%Y-%m-%d %H:%M %Z}."
    return "No build is scheduled" + (": resume what is paused in Prefect." if deployment.schedules else ".")
