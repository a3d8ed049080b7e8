// Requests to the server. A refusal becomes an Error that holds the server's own words.

function token() {
  const given = new URLSearchParams(location.hash.slice(1)).get("token");
  if (given) {
    sessionStorage.setItem("token", given);
    history.replaceState(null, "", location.pathname);
  }
  return sessionStorage.getItem("token");
}

async function request(path, options = {}) {
  const headers = { ...options.headers };
  if (token()) headers.Authorization = `Bearer ${token()}`;
  const response = await fetch(`page/${path}`, { ...options, headers }).catch(() => {
    throw new Error("The server does not answer. Start it again, then retry.");
  });
  if (response.ok) return response;
  const refusal = await response.json().catch(() => ({}));
  throw new Error(refusal.detail ?? `The server answered ${response.status}.`);
}

export const getJson = async (path) => (await request(path)).json();
export const getBlob = async (path) => (await request(path)).blob();

export async function postJson(path, value) {
  const headers = { "Content-Type": "application/json" };
  return (await request(path, { method: "POST", headers, body: JSON.stringify(value) })).json();
}

export async function postFile(path, file) {
  const body = new FormData();
  body.append("file", file);
  return (await request(path, { method: "POST", body })).json();
}
