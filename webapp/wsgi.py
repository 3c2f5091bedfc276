import os

from django.core.wsgi import get_wsgi_application

from webapp import inspector

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "webapp.settings")
inspector.start_process()
application = get_wsgi_application()
