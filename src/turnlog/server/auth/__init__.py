"""Authentication, and the management of users, tokens and sessions."""
