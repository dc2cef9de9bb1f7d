"""What commands and flows do with a model and files, apart from Prefect and argparse."""
