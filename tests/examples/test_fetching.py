"""The resolver is replaced throughout, and every address that it gives is a shop of the test's."""

import itertools
import shutil
import ssl
import subprocess
import time
import tracemalloc
import zlib
from email.utils import formatdate

import pytest
from urllib3.exceptions import SSLError

from shunter import Fail, Retry
from shunter_examples.prices import collect, fetching, guard
from tests.examples.shop import Shop, product_page

LISTED, UNLISTED = "127.0.0.1", "127.0.0.2"


@pytest.fixture(autouse=True)
def names(monkeypatch):
    names = {LISTED: [LISTED], UNLISTED: [UNLISTED], "shop.test": [LISTED]}
    monkeypatch.setattr(guard, "resolve", names.__getitem__)
    monkeypatch.setenv(guard.ALLOWED, LISTED)
    fetching._robots.cache_clear()
    return names


@pytest.fixture
def shop():
    with Shop(LISTED) as shop:
        yield shop


@pytest.fixture
def inside(shop):
    """A server that users must not reach, on the shop's port at another address."""
    with Shop(UNLISTED, shop.port) as inside:
        inside.answer("/p", product_page("Secret"))
        yield inside
        assert inside.visits == []


def test_only_public_addresses_are_allowed_by_default(monkeypatch):
    monkeypatch.delenv(guard.ALLOWED)
    private = """127.0.0.1 0.0.0.0 10.0.0.1 172.16.0.1 192.168.0.1 169.254.0.1 100.64.0.1 224.0.0.1
        192.0.0.99 255.255.255.255 ::1 :: fe80::1 fc00::1 fec0::1 ff0e::1 ::ffff:127.0.0.1
        ::127.0.0.1 64:ff9b::7f00:1 2002:7f00:1::"""
    assert [each for each in private.split() if guard.is_allowed(each)] == []
    assert all(map(guard.is_allowed, ["172.32.0.1", "2a00::1"]))


@pytest.mark.parametrize("host", [UNLISTED, "2130706434", "0x7f.2", "inside.test", "mixed.test"])
def test_an_unlisted_address_is_refused_however_it_is_named(names, shop, inside, host):
    names |= {"inside.test": [UNLISTED], "mixed.test": [LISTED, UNLISTED]}
    url = f"http://{host}:{inside.port}/p"
    for start in (url, shop.answer("/moved", status=302, headers={"Location": url})):
        with pytest.raises(Fail, match=guard.ALLOWED):
            collect(start)


def test_robots_txt_cannot_redirect_inside(shop, inside):
    shop.answer("/robots.txt", status=301, headers={"Location": f"{inside.url}/p"})
    with pytest.raises(Fail, match="private address"):
        collect(shop.answer("/p", product_page()))


def test_the_address_that_was_checked_is_the_one_connected_to(monkeypatch, shop, inside):
    answers = iter([[LISTED], [LISTED], [UNLISTED]])  # for robots.txt, the page, and any more
    monkeypatch.setattr(guard, "resolve", lambda host: next(answers))
    shop.answer("/p?size=2", product_page())
    assert collect(f"http://shop.test:{shop.port}/p?size=2").name == "Kettle"
    assert {host for _, host, _ in shop.visits} == {f"shop.test:{shop.port}"}


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl to make a certificate")
def test_a_certificate_must_be_for_the_name_in_the_url(names, monkeypatch, tmp_path):
    command = """openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key
        -out cert -subj /CN=shop.test -addext subjectAltName=DNS:shop.test"""
    subprocess.run(command.split(), cwd=tmp_path, check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "cert", tmp_path / "key")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "cert"))
    names["other.test"] = [LISTED]
    with Shop(LISTED, tls=tls) as shop:
        shop.answer("/p", product_page())
        assert collect(f"https://shop.test:{shop.port}/p").price == 34.9
        with pytest.raises(SSLError, match="mismatch"):
            collect(f"https://other.test:{shop.port}/p")


def test_robots_txt_is_read_once_and_holds_through_redirects(shop):
    shop.answer("/robots.txt", "User-agent: *\nDisallow: /members/\nAllow: /members/*.html$\n")
    assert collect(shop.answer("/members/open.html", product_page())).name == "Kettle"
    closed = shop.answer("/members/1", product_page())
    for url in (closed, shop.answer("/moved", status=302, headers={"Location": "members/1"})):
        with pytest.raises(Fail, match=r"robots\.txt"):
            collect(url)
    assert (len(shop.times("/robots.txt")), shop.times("/members/1")) == (1, [])


def test_no_page_is_fetched_while_robots_txt_is_broken(shop):
    shop.answer("/robots.txt", status=500)
    with pytest.raises(ConnectionError):
        collect(shop.answer("/p", product_page()))
    assert shop.times("/p") == []


def test_retry_after_may_be_seconds_a_date_or_nonsense(shop):
    pauses = []
    for number, asked in enumerate(["120", formatdate(time.time() + 3600, usegmt=True), "soon"]):
        with pytest.raises(Retry) as retry:
            collect(shop.answer(f"/{number}", status=429, headers={"Retry-After": asked}))
        pauses.append(retry.value.after)
    assert pauses == [120, pytest.approx(3600, abs=60), None]


def test_endless_and_tightly_packed_pages_are_cut_short(shop):
    packer = zlib.compressobj(1, wbits=31)
    packed = b"".join(packer.compress(bytes(2**20)) for _ in range(64)) + packer.flush()
    urls = [
        shop.answer("/endless", itertools.repeat(bytes(2**16))),
        shop.answer("/packed", [packed], headers={"Content-Encoding": "gzip"}),
    ]
    tracemalloc.start()
    try:
        for url in urls:
            with pytest.raises(Fail, match="larger than 5 MiB"):
                collect(url)
        assert tracemalloc.get_traced_memory()[1] < 6 * fetching.LARGEST_BYTES
    finally:
        tracemalloc.stop()


def test_a_redirect_loop_and_what_is_no_web_address_fail_for_good(shop):
    with pytest.raises(Fail, match="redirected more than"):
        collect(shop.answer("/loop", status=302, headers={"Location": "/loop"}))
    for url in ("", "kettle", shop.url.replace("http", "ftp")):
        with pytest.raises(Fail, match="is not an http"):
            collect(url)


def test_the_encoding_comes_from_the_header_or_else_the_page(shop):
    page = product_page("Чайник").encode("cp1251")
    by_header = shop.answer("/1", [page], headers={"Content-Type": "text/html; charset=cp1251"})
    by_page = shop.answer("/2", [b'<meta charset="windows-1251">', page])
    assert collect(by_header).name == collect(by_page).name == "Чайник"
