"""Authentication and authorisation: users, roles, sessions, tokens and the audit trail."""
