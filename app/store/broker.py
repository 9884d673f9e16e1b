"""The Celery broker. A message only wakes a worker: what runs next is decided in the database."""

import logging

from celery import Celery
from kombu.exceptions import OperationalError
from kombu.transport.sqlalchemy import Transport
from sqlalchemy import text
from sqlalchemy.exc import SQLAlchemyError

from app.errors import SetupError
from app.settings import Settings
from app.store.schema import Queue

WORK_TASK = "epipore.work"
_MAX_WAKE_UPS = 64  # idle workers beyond these wake themselves at their next sweep

logger = logging.getLogger(__name__)
# As a transport option, kombu would pass this on to create_engine.
Transport.polling_interval = 0.1


class Broker:
    def __init__(self, settings: Settings) -> None:
        self.is_embedded = settings.broker_url is None
        if settings.broker_url is None:
            url, options = f"sqla+sqlite:///{settings.data_dir / 'broker.sqlite'}", {}
        else:
            url = settings.broker_url.get_secret_value()
            options = {"socket_timeout": 5, "socket_connect_timeout": 2, "global_keyprefix": "epipore:"}
            if not url.startswith(("redis://", "rediss://", "redis+socket://")):
                raise SetupError(
                    "EPIPORE_BROKER_URL must read redis://:PASSWORD@HOST/0; unset it to use none."
                )
        self.celery = Celery("epipore", broker=url, set_as_current=False)
        self.celery.conf.update(
            broker_transport_options=options,
            broker_connection_retry_on_startup=True,
            broker_connection_max_retries=None,
            task_ignore_result=True,
            task_publish_retry=False,
            worker_prefetch_multiplier=1,
            worker_enable_remote_control=False,
        )

    def create(self) -> None:
        """kombu makes its tables and queues on first use, and two processes that do so at once collide."""
        if self.is_embedded:
            with self.celery.connection_for_write() as connection:
                for queue in ("cpu", "gpu"):
                    connection.default_channel.queue_declare(queue)
                connection.default_channel.session.execute(text("PRAGMA journal_mode = WAL"))

    def wake(self, queue: Queue, steps: int) -> None:
        """A lost message costs only time, so a broker that is down fails no request."""
        try:
            with self.celery.pool.acquire(block=True) as connection:
                connection.ensure_connection(max_retries=0)
                for _ in range(min(steps, _MAX_WAKE_UPS)):
                    self.celery.send_task(WORK_TASK, queue=queue, connection=connection)
        except (OperationalError, SQLAlchemyError) as error:
            logger.warning(
                "The broker took no message (%s); a sweep will send it again.", type(error).__name__
            )

    def is_reachable(self) -> bool:
        try:
            with self.celery.connection_for_write() as connection:
                connection.ensure_connection(max_retries=0)
        except OperationalError:
            return False
        return True

    def prune(self) -> None:
        """The embedded transport never deletes a delivered message."""
        if self.is_embedded:
            with (
                self.celery.connection_for_write() as connection,
                connection.default_channel.session as session,
            ):
                session.execute(text("DELETE FROM kombu_message WHERE NOT visible"))
                session.commit()
