from tests.dashboard.browser import page  # noqa: F401
from tests.dashboard.shop import shop  # noqa: F401
from tests.dashboard.visitor import visit  # noqa: F401
