"""What the API and the workers share."""

from sqlalchemy.orm import sessionmaker

from app.settings import Settings
from app.store.broker import Broker
from app.store.database import connect
from app.store.folder import DataFolder


class Service:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.folder = DataFolder(settings.data_dir)
        self.engine = connect(settings)
        self.sessions = sessionmaker(self.engine, expire_on_commit=False)
        self.broker = Broker(settings)
