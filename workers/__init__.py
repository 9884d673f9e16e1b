"""Celery workers: they claim steps, supervise them, publish results and sweep up."""
