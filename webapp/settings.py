"""Django settings: an embedded deployment, unless the variables in docs/deployment.md select other services."""

import secrets
from datetime import timedelta
from importlib.resources import files
from os import environ
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import dj_database_url
from filelock import FileLock
from platformdirs import user_data_path

PACKAGE = Path(__file__).parent
HOME = Path(environ.get("GYMDECK_HOME") or user_data_path("gymdeck")).expanduser().absolute()
HOME.mkdir(mode=0o700, parents=True, exist_ok=True)


def _load_or_create_secret(path: Path) -> str:
    with FileLock(path.with_suffix(".lock")):
        if not path.exists() or not path.read_text():
            path.touch(mode=0o600)
            path.write_text(secrets.token_urlsafe(48))
        return path.read_text()


def _read_seconds(name: str, default: float) -> float:
    return float(environ.get(f"GYMDECK_{name}_SECONDS", default))


# Runs

LEASE_SECONDS = _read_seconds("LEASE", 30)  # a run with no heartbeat for this long is requeued
HEARTBEAT_SECONDS = min(1, LEASE_SECONDS / 10)
REAPER_INTERVAL_SECONDS = LEASE_SECONDS / 10
STALL_SECONDS = _read_seconds("STALL", 60)  # a run with no progress for this long is shown as stalled
SHUTDOWN_SECONDS = _read_seconds("SHUTDOWN", 25)  # a stopping worker's timeout for an unavailable service
MAX_CRASHES = 3  # consecutive, with no new checkpoint between them
MAX_UPLOAD_BYTES = 2**30
MAX_SEEDS = 100
MAX_RUN_BATCH_SIZE = 32  # per task; each run uses three threads in its worker
DELETED_RUN_RETENTION = timedelta(weeks=1)  # how long a deleted run can be restored
NOTIFY = environ.get("GYMDECK_NOTIFY", "").replace(", ", " ").split()  # Apprise URLs
LOG_LINES = 5000  # retained per run
DATA_UPLOAD_MAX_MEMORY_SIZE = 2**20

# Security

DEBUG = False
SECRET_KEY = environ.get("GYMDECK_SECRET_KEY") or _load_or_create_secret(HOME / "secret_key")
PUBLIC_URL = environ.get("GYMDECK_URL", "").rstrip("/")
ALLOWED_HOSTS = ["localhost", "127.0.0.1", "[::1]"]
if PUBLIC_URL:
    ALLOWED_HOSTS.append(urlsplit(PUBLIC_URL).hostname or "")
    CSRF_TRUSTED_ORIGINS = [PUBLIC_URL]
if PUBLIC_URL.startswith("https://"):
    SECURE_PROXY_SSL_HEADER = ("HTTP_X_FORWARDED_PROTO", "https")
    SECURE_SSL_REDIRECT = SESSION_COOKIE_SECURE = CSRF_COOKIE_SECURE = True
    SECURE_REDIRECT_EXEMPT = ["^healthz$"]
    SECURE_HSTS_SECONDS = 365 * 24 * 3600
    SECURE_HSTS_INCLUDE_SUBDOMAINS = SECURE_HSTS_PRELOAD = True

# Browsers share cookies between the ports of a host, so the default names would clash with other sites.
SESSION_COOKIE_NAME = "gymdeck_session"
CSRF_COOKIE_NAME = "gymdeck_csrf"
LOGIN_URL = LOGOUT_REDIRECT_URL = "accounts:sign-in"
LOGIN_REDIRECT_URL = "/"
AUTHENTICATION_BACKENDS = ["axes.backends.AxesStandaloneBackend", "django.contrib.auth.backends.ModelBackend"]
AUTH_PASSWORD_VALIDATORS = [
    {"NAME": "django.contrib.auth.password_validation.MinimumLengthValidator"},
    {"NAME": "django.contrib.auth.password_validation.CommonPasswordValidator"},
]
AXES_FAILURE_LIMIT = 5
AXES_COOLOFF_TIME = timedelta(minutes=5)
AXES_LOCKOUT_PARAMETERS = [["username", "ip_address"]]
AXES_LOCKOUT_TEMPLATE = "accounts/locked.html"
AXES_RESET_ON_SUCCESS = True
AXES_RESET_COOL_OFF_ON_FAILURE_DURING_LOCKOUT = False
AXES_DISABLE_ACCESS_LOG = True

# Database, broker and storage

_DATABASE_OPTIONS = {
    "django.db.backends.sqlite3": {
        "init_command": "PRAGMA journal_mode=WAL; PRAGMA synchronous=NORMAL",
        "transaction_mode": "IMMEDIATE",
        "timeout": 20,
    },
    "django.db.backends.postgresql": {
        "connect_timeout": 5,
        "tcp_user_timeout": 15_000,
        # A worker that freezes inside a transaction must not keep its run's row locked.
        "options": f"-c idle_in_transaction_session_timeout={LEASE_SECONDS * 1000:.0f}",
    },
}
_database: dict[str, Any] = {"ENGINE": "django.db.backends.sqlite3", "NAME": HOME / "gymdeck.sqlite3"}
if _url := environ.get("GYMDECK_DATABASE_URL"):
    _database = dict(dj_database_url.parse(_url))
_database["OPTIONS"] = _DATABASE_OPTIONS[_database["ENGINE"]] | _database.get("OPTIONS", {})
DATABASES = {"default": _database | {"CONN_MAX_AGE": 600, "CONN_HEALTH_CHECKS": True}}
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"

CELERY_BROKER_URL = environ.get("GYMDECK_BROKER_URL") or "filesystem://localhost"
CELERY_BROKER_TRANSPORT_OPTIONS: dict[str, Any] = {
    "max_retries": 0,  # for publishers; a worker reconnects indefinitely
    "socket_connect_timeout": 2,
    "socket_timeout": 5,
    "visibility_timeout": _read_seconds("VISIBILITY", 3600),
}
if CELERY_BROKER_URL.startswith("filesystem:"):
    (HOME / "broker").mkdir(exist_ok=True)
    CELERY_BROKER_TRANSPORT = "webapp.scheduling.broker:Transport"
    CELERY_BROKER_TRANSPORT_OPTIONS = {
        "data_folder_in": str(HOME / "broker"),
        "data_folder_out": str(HOME / "broker"),
        "control_folder": str(HOME / "broker-routes"),
        "polling_interval": 0.05,
    }
CELERY_BROKER_CONNECTION_MAX_RETRIES = None
CELERY_TASK_DEFAULT_QUEUE = "gymdeck"
CELERY_TASK_IGNORE_RESULT = True
CELERY_TASK_PUBLISH_RETRY = False  # the reaper resends lost messages
CELERY_WORKER_ENABLE_REMOTE_CONTROL = False

STORAGES: dict[str, Any] = {
    "default": {"BACKEND": "webapp.runs.storage.DirectoryStorage", "OPTIONS": {"location": HOME / "storage"}},
    "staticfiles": {"BACKEND": "django.contrib.staticfiles.storage.StaticFilesStorage"},
}
if _bucket := environ.get("GYMDECK_S3_BUCKET"):
    STORAGES["default"] = {
        "BACKEND": "webapp.runs.s3.BucketStorage",
        "OPTIONS": {"bucket_name": _bucket, "endpoint_url": environ.get("GYMDECK_S3_ENDPOINT") or None},
    }

# Django

INSTALLED_APPS = [
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.humanize",
    "django.contrib.messages",
    "django.contrib.sessions",
    "django.contrib.staticfiles",
    "axes",
    "django_htmx",
    "ninja",
    "webapp.accounts",
    "webapp.dashboard",
    "webapp.runs",
    "webapp.metrics",
    "webapp.scheduling",
    "webapp.builder",
    "webapp.sweeps",
    "webapp.workbench",
    "webapp.news",
]
MIDDLEWARE = [
    "django.middleware.security.SecurityMiddleware",
    "whitenoise.middleware.WhiteNoiseMiddleware",
    "webapp.workbench.middleware.limit_uploads",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.common.CommonMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "webapp.accounts.middleware.SignInRequired",  # before CSRF, which would reject missing cookies
    "django.middleware.csrf.CsrfViewMiddleware",
    "webapp.accounts.middleware.disable_page_caching",
    "django.contrib.messages.middleware.MessageMiddleware",
    "django.middleware.clickjacking.XFrameOptionsMiddleware",
    "django_htmx.middleware.HtmxMiddleware",
    "axes.middleware.AxesMiddleware",
]
ROOT_URLCONF = "webapp.urls"
WSGI_APPLICATION = "webapp.wsgi.application"
TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "DIRS": [PACKAGE / "templates", PACKAGE.parent / "templates"],  # in a wheel, and in a checkout
        "APP_DIRS": True,
        "OPTIONS": {
            "context_processors": [
                "django.template.context_processors.request",
                "django.contrib.auth.context_processors.auth",
                "django.contrib.messages.context_processors.messages",
                "webapp.runs.project_selection.get_template_context",
            ]
        },
    }
]
STATIC_URL = "/static/"
STATICFILES_DIRS = [PACKAGE / "static", ("plotly", str(files("plotly") / "package_data"))]
WHITENOISE_USE_FINDERS = True  # no collectstatic step
NINJA_PAGINATION_CLASS = "webapp.pagination.Pagination"
USE_I18N = False
TIME_ZONE = "UTC"
LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {"plain": {"format": "{asctime} {levelname} {name}: {message}", "style": "{"}},
    "handlers": {"console": {"class": "logging.StreamHandler", "formatter": "plain"}},
    "root": {"handlers": ["console"], "level": "WARNING"},
    "loggers": {"webapp": {"level": "INFO"}, "django": {"level": "ERROR"}},
}
