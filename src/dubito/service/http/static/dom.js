// Building the page. Text is only ever appended as text, so no name or note can become markup.

export const $ = (id) => document.getElementById(id);

export function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children.filter(Boolean));
  return made;
}

export function showError(error) {
  $("error").textContent = error?.message ?? "";
}

export function showStatus(text) {
  $("status").textContent = text;
}
