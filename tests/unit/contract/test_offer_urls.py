import pytest

from charmwire import offer_urls
from charmwire.errors import InvalidInput
from charmwire.offer_urls import OfferUrl

URLS = {
    "prod.db": OfferUrl(model="prod", offer="db"),
    "prod.db:my-endpoint": OfferUrl(model="prod", offer="db", endpoint="my-endpoint"),
    "ctrl:prod.db": OfferUrl("ctrl", "", "prod", "db"),
    "my.ctrl:a.b@c/prod.db": OfferUrl("my.ctrl", "a.b@c", "prod", "db"),
    "ctrl:admin/prod.db:my-endpoint": OfferUrl("ctrl", "admin", "prod", "db", "my-endpoint"),
    "ctrl:": OfferUrl("ctrl"),
    "admin/prod": OfferUrl(owner="admin", model="prod"),
}
WRONG = {
    ".db": "missing model",
    "admin/prod": "missing application",
    "a/b/prod.db": "invalid form",
    "prod.db.x": "invalid form",
    "a:b:prod.db:x": "invalid form",
    ":prod.db": "invalid form",
    "ctrl:prod.db:": "invalid form",
    "/prod.db": 'user name "" not valid',
    "Prod.db": 'model name "Prod" not valid',
    "prod.9": 'application name "9" not valid',
    "prod.db:\x1b": r'endpoint name "\\x1b" not valid',
}


@pytest.mark.parametrize(("text", "url"), URLS.items())
def test_a_url_is_read_and_written_back(text, url):
    assert offer_urls.parse_partial(text) == url
    assert str(url) == text


@pytest.mark.parametrize(("text", "message"), WRONG.items())
def test_a_wrong_url_says_which_part(text, message):
    with pytest.raises(InvalidInput, match=message):
        offer_urls.parse(text)
