"""The stages of the scheduled flows, apart from Prefect: arrivals, checks, the plan, the gate, publishing."""
