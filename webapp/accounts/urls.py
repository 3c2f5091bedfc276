from django.contrib.auth import views as auth
from django.urls import path

from webapp.accounts import views

app_name = "accounts"
urlpatterns = [
    path("sign-in/", auth.LoginView.as_view(template_name="accounts/sign_in.html"), name="sign-in"),
    path("sign-out/", auth.LogoutView.as_view(), name="sign-out"),
    path("signed-in/", views.confirm_sign_in, name="signed-in"),
    path("welcome/<uidb64>/<token>/", views.Welcome.as_view(), name="welcome"),
    path("password/", views.ChangePassword.as_view(), name="password"),
    path("tokens/", views.manage_tokens, name="tokens"),
    path("tokens/<int:token_id>/revoke/", views.revoke_token, name="revoke-token"),
    path("members/", views.manage_members, name="members"),
    path("members/<int:user_id>/reinvite/", views.reinvite_member, name="reinvite"),
    path("members/<int:user_id>/remove/", views.remove_member, name="remove"),
]
