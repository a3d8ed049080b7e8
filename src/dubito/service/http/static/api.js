// Requests to the server. A refusal becomes an Error that holds the server's own words.

const PATIENCE = { text: 15, image: 120, upload: 900 }; // seconds

function token() {
  const given = new URLSearchParams(location.hash.slice(1)).get("token");
  if (given) {
    sessionStorage.setItem("token", given);
    history.replaceState(null, "", location.pathname);
  }
  return sessionStorage.getItem("token");
}

async function request(path, read, seconds, options = {}) {
  const headers = { ...options.headers };
  if (token()) headers.Authorization = `Bearer ${token()}`;
  const signal = AbortSignal.timeout(seconds * 1000);
  const silence = () => {
    throw new Error(
      signal.aborted
        ? `The server has not answered for ${seconds} seconds. Check it, then try again.`
        : "The server does not answer. Start it again, then try again.",
    );
  };
  const response = await fetch(`page/${path}`, { ...options, headers, signal }).catch(silence);
  if (response.ok) return response[read]().catch(silence);
  const { detail, state } = await response.json().catch(() => ({}));
  const { status } = response;
  throw Object.assign(new Error(detail ?? `The server answered ${status}.`), { status, state });
}

export const getJson = (path) => request(path, "json", PATIENCE.text);
export const getText = (path) => request(path, "text", PATIENCE.image);
export const getBlob = (path) => request(path, "blob", PATIENCE.image);

export function postJson(path, value) {
  const [headers, body] = [{ "Content-Type": "application/json" }, JSON.stringify(value)];
  return request(path, "json", PATIENCE.text, { method: "POST", headers, body });
}

export function postFiles(path, files, fields = []) {
  const body = new FormData();
  for (const file of files) body.append("file", file);
  for (const { name, value } of fields) body.append(name, value);
  return request(path, "json", PATIENCE.upload, { method: "POST", body });
}
