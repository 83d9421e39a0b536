"""The backend protocol, and its implementation over HTTP."""
