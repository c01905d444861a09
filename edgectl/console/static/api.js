// The session's token lives in this tab alone.

export async function call(path, body) {
  const response = await fetch(`api/${path}`, {
    method: body ? "POST" : "GET",
    body: body && JSON.stringify(body),
    headers: { authorization: `Bearer ${sessionStorage.token ?? ""}` },
    signal: AbortSignal.timeout(body ? 70000 : 3000),
  });
  if (!response.ok) throw Object.assign(new Error(await response.text()), { status: response.status });
  return response.json();
}

export async function logIn(user, secret) {
  sessionStorage.token = (await call("login", { user, secret })).token;
}
