"""Submits a batch job through slurmrestd."""

from __future__ import annotations

from grescheck.errors import Cause, NoEvidence
from grescheck.model.submission import Submission
from grescheck.slurm.client import Client
from grescheck.slurm.launchers import BatchLaunch, Ticket
from grescheck.slurm.rest import RestApi, parse_submission
from grescheck.slurm.rest_body import body_of


class RestLaunch(BatchLaunch):
    def __init__(self, submission: Submission, client: Client, ticket: Ticket, api: RestApi) -> None:
        super().__init__(submission, client, ticket)
        self._api = api

    def _submit(self, script: str) -> None:
        body = body_of(
            self.submission,
            self._api.version,
            script,
            self.client.variables(self._variables()),
            name=self.ticket.name,
            time_limit=self.ticket.minutes,
            current_working_directory="/",
            standard_output="/dev/null",
        )
        try:
            self._id, self.output = parse_submission(self._api.call("job/submit", body))
        except NoEvidence as error:
            if error.cause is not Cause.NO_ANSWER:
                raise
            self.output, self.timed_out = str(error), True
        self.status = None if self._id else 1
