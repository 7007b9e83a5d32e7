// A browser that follows a link sends no token, so it gets the page that signs in. If a token is at hand, this
// script puts the wanted page in its place.
//
// The request blocks on purpose. The browser then takes the result for the page that it was loading: it
// paints nothing before, and scrolls to the fragment or to where the reader was.
"use strict";

function enterWith(token) {
  if (!/^[\w.~-]+$/.test(token ?? "")) return false;
  const request = openRequest({ token, isAsync: false });
  request.send();
  if (request.status === 401) return false;
  localStorage.token = token;
  if (request.getResponseHeader("Content-Type")?.startsWith("text/html")) showPage(request.responseText);
  else download(location.href);
  return true;
}

function askForToken() {
  const form = document.getElementById("sign-in");
  const field = form.querySelector("input");
  document.querySelector("main").hidden = false;
  document.getElementById("sign-out").remove();
  field.focus();
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    if (enterWith(field.value.trim().split("token=").at(-1))) location.reload();
    else document.getElementById("refusal").textContent = "That is not this server's token.";
  });
}

{
  const fromLink = new URLSearchParams(location.hash.slice(1)).get("token");
  if (fromLink !== null) history.replaceState(null, "", location.pathname + location.search);
  if (![fromLink, localStorage.token].some(enterWith)) askForToken();
}
