"""Durable jobs, as their own process sees them.

journal     what the job has stored, and the check that a replay asks for the same
outgoing    its entries that are not stored yet
modes       blocking and asyncio ways to wait, so that each action is written once
actions     steps, sleeps and waits for events
children    submitting jobs, and waiting for them
exceptions  storing what a step raised
running     the wrapper around the job's function
"""
