import pytest
from made_tables import FORMS

from rvfldl_dask._tables import settings


@pytest.fixture(params=FORMS)
def form(request, monkeypatch):
    monkeypatch.setattr(settings, "USUAL_LIMITS", FORMS[request.param])
    return request.param
