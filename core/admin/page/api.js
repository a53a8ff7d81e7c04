// Calls to the host.

// The token lasts as long as the tab. It is no cookie, so no other site can make the browser send it.
export const tokenKey = `streamhost ${location.pathname}`;

// path is a template tag that keeps each value within its own part of the address.
export const path = (parts, ...values) => String.raw(parts, ...values.map(encodeURIComponent));

export async function api(address, {body, seconds = 90} = {}) {
  const token = sessionStorage.getItem(tokenKey);
  const response = await fetch(address, {
    method: body ? 'POST' : 'GET',
    headers: {...token && {Authorization: `Bearer ${token}`}, ...body && {'Content-Type': 'application/json'}},
    body: JSON.stringify(body),
    signal: AbortSignal.timeout(seconds * 1000),
  }).catch(() => {
    throw new Error('The host does not answer.');
  });
  if (response.ok) return response.status === 204 ? null : response.json();
  const answer = await response.json().catch(() => ({}));
  throw Object.assign(new Error(answer.error ?? `HTTP status ${response.status}`), {status: response.status});
}
