"""When two texts seem to be about one thing. The cases are model-labelled."""

import pytest
from support import engine

CASES = {
    "same": [
        ("Run the linter before each commit.", "run the linter before each commit"),
        ("We can't deploy.", "We cannot deploy!"),
        ("Don't deploy the café.", "Do not deploy the cafe"),
    ],
    "near": [
        ("The checkout test is flaky on CI.", "Checkout test is still flaky on CI runners."),
        ("The nightly backups were never restored.", "Nightly backups were never once restored."),
        ("Always run the linter.", "Run the linter."),
        ("The importer is retrying uploads.", "The importer is retrying upload."),
        ("Port 8080 serves the API.", "The API is served on port 8080."),
        ("Never deploy on Fridays.", "Do not deploy on a Friday."),
    ],
    "contradict": [
        ("The API port is 8080.", "The API port is 9090."),
        ("Installs must use npm here.", "Installs must use pnpm here."),
        ("Mail goes through Mailgun.", "Mail goes through Postmark."),
        ("The service needs Python 3.9.", "The service needs Python 3.12."),
        ("Always run migrations before the deploy.", "Never run migrations before the deploy."),
        ("The cache needs warming.", "The cache doesn't need warming."),
        ("Build the image with the cache.", "Build the image without the cache."),
    ],
    "": [
        ("Exports ordered by date", "Exports ordered by name"),
        ("Staging port is 5432", "Prod port is 5433"),
        ("Staging runs on Postgres", "Production runs on Postgres"),
        ("Added tests for the cart page.", "Added tests for the login page."),
        ("Fixed what is slow in carts.", "Fixed what is slow in logins."),
        ("Imported 40 rows from sheet 2 today.", "Imported 75 rows from sheet 3 today."),
        ("The export queue holds jobs in order.", "The export queue holds 500 jobs in order."),
        ("The importer skips blank rows.", "The importer does not log skipped rows."),
        ("Store cents.", "Never deploy on Fridays."),
        ("It is.", "Was it not?"),
        ("", "Store cents."),
    ],
}


@pytest.mark.parametrize(("verdict", "first", "second"), [(kind, *pair) for kind in CASES for pair in CASES[kind]])
def test_the_verdict_is_the_same_in_either_order(verdict, first, second):
    assert engine.likeness(first, second) == engine.likeness(second, first) == verdict
