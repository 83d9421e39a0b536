"""Django's own login and password pages, throttled and in Shunter's look."""

from functools import wraps
from typing import Any

from django.contrib import messages
from django.contrib.auth import forms, views
from django.contrib.auth.decorators import login_not_required
from django.http import HttpRequest, HttpResponse
from django.http.response import HttpResponseBase
from django.shortcuts import redirect
from django.urls import reverse, reverse_lazy

from shunter_jobs.services.notifications import emails
from shunter_jobs.web.pages import throttle
from shunter_jobs.web.pages.decorators import View, has_own_login, login_url, page

RESET_EMAILS = 3  # to one address, in the throttle's period


class LoginForm(forms.AuthenticationForm):
    error_messages = {
        **forms.AuthenticationForm.error_messages,
        "invalid_login": "The %(username)s or the password is wrong.",
    }

    def clean(self) -> dict[str, Any]:
        if self.errors:
            return self.cleaned_data
        assert self.request
        with throttle.guarding(throttle.login_limits(self.request, self.cleaned_data["username"])):
            return super().clean()


class Login(views.LoginView):
    form_class = LoginForm
    template_name = "shunter/account/login.html"
    next_page = "shunter:jobs"

    def form_valid(self, form: forms.AuthenticationForm) -> HttpResponse:
        response = super().form_valid(form)
        throttle.remember_browser(self.request, response, form.cleaned_data["username"])
        return response

    def form_invalid(self, form: forms.AuthenticationForm) -> HttpResponse:
        response = super().form_invalid(form)
        if form.has_error("__all__", "throttled"):
            response.status_code = 429
        return response


class ChangeForm(forms.PasswordChangeForm):
    def clean_old_password(self) -> str:
        with throttle.guarding({f"change {self.user.pk}": throttle.TRIES}):
            return super().clean_old_password()


class PasswordChange(views.PasswordChangeView):
    form_class = ChangeForm
    template_name = "shunter/account/password_change.html"
    success_url = reverse_lazy("shunter:account")

    def form_valid(self, form: Any) -> HttpResponse:
        messages.success(self.request, "Your password is changed. Other browsers are signed out.")
        return super().form_valid(form)


class PasswordReset(views.PasswordResetView):
    template_name = "shunter/account/password_reset.html"
    email_template_name = "shunter/account/password_reset_email.txt"
    subject_template_name = "shunter/account/password_reset_subject.txt"
    success_url = reverse_lazy("shunter:login")

    def get_context_data(self, **context: Any) -> dict[str, Any]:
        return super().get_context_data(**context, can_email=emails.is_set_up())

    def form_valid(self, form: forms.PasswordResetForm) -> HttpResponse:
        messages.info(self.request, "If an account has that address, a link is on its way to it.")
        if throttle.spend(f"reset:{form.cleaned_data['email'].casefold()}", RESET_EMAILS):
            return redirect("shunter:login")
        return super().form_valid(form)


class PasswordSet(views.PasswordResetConfirmView):
    template_name = "shunter/account/password_set.html"
    success_url = reverse_lazy("shunter:login")

    def form_valid(self, form: Any) -> HttpResponse:
        response = super().form_valid(form)
        messages.success(self.request, "Your password is set. Sign in with it.")
        throttle.remember_browser(self.request, response, form.user.get_username())
        return response


def _unless_the_project_has_a_login(view: View) -> View:
    """A second way in would get round the project's single sign-on or second factor."""

    @wraps(view)
    def wrapped(request: HttpRequest, **arguments: Any) -> HttpResponseBase:
        if has_own_login():
            return view(request, **arguments)
        return views.redirect_to_login(reverse("shunter:jobs"), login_url())

    return login_not_required(wrapped)


login = _unless_the_project_has_a_login(Login.as_view())
logout = views.LogoutView.as_view(next_page="shunter:jobs")
password_change = _unless_the_project_has_a_login(page(PasswordChange.as_view()))
password_reset = _unless_the_project_has_a_login(PasswordReset.as_view())
password_set = _unless_the_project_has_a_login(PasswordSet.as_view())
