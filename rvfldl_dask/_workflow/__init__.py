"""What the commands and flows do with stores and models, apart from Prefect and argparse."""
