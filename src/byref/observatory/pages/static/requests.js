// Every request for records goes through here, to get the reader's token.
//
// Browsers send a cookie to every port of a host, so the token is kept in localStorage, which other ports
// cannot read. Links, images and forms cannot send a header, so this script makes their requests for them.
"use strict";

function readerHeaders(token = localStorage.token) {
  const { timeZone } = Intl.DateTimeFormat().resolvedOptions();
  return { "Byref-Token": token ?? "", "Byref-Time-Zone": timeZone, "Byref-Origin": location.origin };
}

function openRequest({ token, isAsync = true } = {}) {
  const request = new XMLHttpRequest();
  request.open("GET", location.pathname + location.search, isAsync);
  for (const [name, value] of Object.entries(readerHeaders(token))) request.setRequestHeader(name, value);
  return request;
}

function fetchAsReader(url, options = {}) {
  return fetch(url, { ...options, headers: readerHeaders(), mode: "same-origin" });
}

// The one place where a string becomes markup. It takes only whole pages, as our server has rendered them.
const showPage = (() => {
  const policy = window.trustedTypes?.createPolicy("page", { createHTML: (html) => html });
  return (html) => {
    const page = new DOMParser().parseFromString(policy?.createHTML(html) ?? html, "text/html");
    document.title = page.title;
    for (const part of [".top nav", "main"]) document.querySelector(part).replaceWith(page.querySelector(part));
  };
})();

async function download(url) {
  const response = await fetchAsReader(url);
  if (!response.ok) return location.assign(url); // which shows what is wrong
  const link = document.createElement("a");
  link.href = URL.createObjectURL(await response.blob());
  link.download = response.headers.get("Content-Disposition")?.match(/filename="(.*)"/)?.[1] ?? "";
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60000);
}

async function loadImage({ target: image }) {
  if (!image.matches("main img[src^='/']")) return;
  const response = await fetchAsReader(image.src);
  if (!response.ok) return;
  const link = image.closest("a");
  const isOwnLink = link?.href === image.src;
  image.src = URL.createObjectURL(await response.blob());
  if (isOwnLink) link.href = image.src;
}

async function post(event) {
  const form = event.target;
  if (form.method !== "post" || event.defaultPrevented) return;
  event.preventDefault();
  const body = new URLSearchParams(new FormData(form, event.submitter));
  const response = await fetchAsReader(form.action, { method: "POST", body });
  if (response.ok || response.status === 401) {
    form.reset();
    location.reload();
  } else {
    showPage(await response.text());
  }
}

document.addEventListener("error", loadImage, true); // an image's own request is refused
addEventListener("submit", post); // on the window, so that it comes after all other listeners
addEventListener("click", (event) => {
  const link = event.target.closest("a[download]");
  if (link) {
    event.preventDefault();
    download(link.href);
  } else if (event.target.closest("#sign-out")) {
    localStorage.removeItem("token");
    location.reload();
  }
});
