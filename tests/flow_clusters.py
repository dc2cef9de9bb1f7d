"""A cluster class that takes a credential, as those of cloud services do, and is careless with it."""

import logging

from distributed import LocalCluster


class TokenCluster(LocalCluster):
    def __init__(self, api_token):
        logging.getLogger("rvfldl_dask").warning("Logging in with %s", api_token)
        anywhere = "127.0.0.1:0"
        super().__init__(
            n_workers=1,
            threads_per_worker=1,
            processes=False,
            protocol="tcp",
            host="127.0.0.1",
            dashboard_address=anywhere,
            worker_dashboard_address=anywhere,
        )
