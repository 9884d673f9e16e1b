"""The service: HTTP routes and stored state. It sends tasks by name and runs no science."""
