// Client for the dashboard's data routes. The API key is stored only in sessionStorage.

const STORAGE_KEY = "sortucb-api-key";
const REQUEST_TIMEOUT_MS = 15_000;

const getApiKey = () => sessionStorage.getItem(STORAGE_KEY);
export const hasApiKey = () => getApiKey() !== null;
export const storeApiKey = (key) => sessionStorage.setItem(STORAGE_KEY, key);
export const clearApiKey = () => sessionStorage.removeItem(STORAGE_KEY);

export class ApiError extends Error {
  constructor(status, message) {
    super(message);
    this.isAuthError = status === 401 || status === 403;
    this.isRejection = status === 404 || status === 422;
  }
}

export const encodeParameters = (parameters) =>
  new URLSearchParams(Object.entries(parameters).filter(([, value]) => (value ?? null) !== null));

/** GET `dashboard/{route}`, omitting null `parameters`. Throws ApiError on an error response. */
export async function fetchJson(route, parameters) {
  const query = encodeParameters(parameters);
  const response = await fetch(`dashboard/${route}?${query}`, {
    headers: hasApiKey() ? { authorization: `Bearer ${encodeByteString(getApiKey())}` } : {},
    cache: "no-store",
    signal: AbortSignal.timeout(REQUEST_TIMEOUT_MS),
  });
  const body = await response.json();
  if (!response.ok) throw new ApiError(response.status, body.error.message);
  return body;
}

/** Build a command to copy. It references the key's environment variable, never its value. */
export function buildCurlCommand(method, route, body) {
  return [
    `curl -X ${method} ${quoteShellArgument(new URL(route, location.href).href)}`,
    ...(hasApiKey() ? ['-H "Authorization: Bearer $SORTUCB_ADMIN_KEY"'] : []),
    "-H 'Content-Type: application/json'",
    `-d ${quoteShellArgument(JSON.stringify(body))}`,
  ].join(" \\\n  ");
}

const quoteShellArgument = (text) => `'${text.replaceAll("'", "'\\''")}'`;

// Header values are byte strings, and the service compares keys as UTF-8.
const encodeByteString = (text) => String.fromCharCode(...new TextEncoder().encode(text));
