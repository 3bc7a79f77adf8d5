"""The HTTP server: setup, startup, authentication, routes and the web app's files."""
