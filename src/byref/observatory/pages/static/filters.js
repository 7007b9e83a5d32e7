// The forms that filter a list. Each control is a parameter of the page's address.
"use strict";

function applyFilters(form) {
  const query = new URLSearchParams([...new FormData(form)].filter(([, value]) => value));
  if (!query.has("tool")) ["cause", "bad_argument"].forEach((name) => query.delete(name)); // they are a tool's
  const typedFilter = query.get("search")?.match(/^\s*(metadata\.[^=]+?)\s*=\s*(.+?)\s*$/);
  if (typedFilter) {
    query.delete("search");
    query.set(typedFilter[1], typedFilter[2]);
  }
  location.assign(form.getAttribute("action") + (query.size ? `?${query}` : ""));
}

// One end of a date range: a date and a time in the reader's zone, and the parameter that they stand for.
// A date without a time means its whole day, so at the range's end it stands for the next midnight.

function showBound(bound) {
  const [date, time, parameter] = bound.querySelectorAll("input");
  parameter.value = bound.dataset.served ??= parameter.value;
  if (!bound.dataset.moment) return;
  const moment = new Date(bound.dataset.moment);
  const isMidnight = moment.getHours() === 0 && moment.getMinutes() === 0;
  if (isMidnight && parameter.name === "until") moment.setDate(moment.getDate() - 1);
  date.value = onClock(moment).slice(0, 10);
  time.value = isMidnight ? "" : onClock(moment).slice(11, 16);
}

function readBound(bound) {
  const [date, time, parameter] = bound.querySelectorAll("input");
  const moment = new Date(`${date.value}T${time.value || "00:00"}`);
  if (!time.value && parameter.name === "until") moment.setDate(moment.getDate() + 1);
  parameter.value = isNaN(moment) ? "" : moment.toISOString().replace(".000", "");
}

function watchFilters(form) {
  // A key changes a closed menu at once, when the reader may be on the way to another choice. That waits for Enter.
  let isTyping = false;
  for (const type of ["keydown", "keypress"]) {
    form.addEventListener(type, (event) => {
      if (!event.target.matches("select")) return;
      isTyping = true;
      setTimeout(() => (isTyping = false));
      if (event.key === "Enter" && form.classList.contains("changed")) {
        event.preventDefault();
        applyFilters(form);
      }
    });
  }
  form.addEventListener("change", ({ target }) => {
    const bound = target.closest(".bound");
    if (bound) readBound(bound);
    else if (target.matches("select") && isTyping) form.classList.add("changed");
    else if (target.type !== "search") applyFilters(form);
  });
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    applyFilters(form);
  });
}

addEventListener("DOMContentLoaded", () => document.querySelectorAll("form.filters").forEach(watchFilters));

// After Back, a browser shows the controls as the reader left them, which is not what this list was made with.
addEventListener("pageshow", () => {
  for (const form of document.querySelectorAll("form.filters")) {
    form.reset();
    form.classList.remove("changed");
    form.querySelectorAll(".bound").forEach(showBound);
    form.querySelector(".period")?.removeAttribute("open");
  }
});

for (const type of ["click", "keydown"]) {
  addEventListener(type, ({ target, key }) => {
    const menu = document.querySelector(".period[open]");
    if (menu && (key ? key === "Escape" : !menu.contains(target))) menu.open = false;
    const toggled = target.closest(".period");
    toggled?.classList.toggle("at-left", toggled.getBoundingClientRect().right < innerWidth / 2);
  });
}
