// The pages' one way to the name server.

import {t, told} from './words.js';
import {remember, remembered} from './memory.js';

// No request takes the name server this long.
const patienceMs = 90000;

const failure = (text, code) => Object.assign(new Error(text), {code});

// silence is the failure of a request that the name server has not answered.
export const silence = () => Object.assign(failure(t`The name server at ${location.host} does not answer.`, 'UNCERTAIN'), {silent: true});

// call sends a request with this browser's session, and gives the answer. A refusal is thrown as an Error with its code.
// If a session is needed, the event "signedout" says why there is none.
export async function call(method, path, body = undefined, signal = undefined) {
  const token = remembered('session') ?? '';
  let response, text;
  try {
    response = await fetch(path, {method, body: JSON.stringify(body), headers: {'Content-Type': 'application/json', 'Troupe-Session': token},
      signal: AbortSignal.any([AbortSignal.timeout(patienceMs), signal].filter(Boolean))});
    text = await response.text();
  } catch {
    throw silence();
  }
  const type = response.headers.get('Content-Type') ?? '';
  if (response.ok && type === 'application/json') return JSON.parse(text);
  const refusal = refusalOf(response.status, type, text);
  if (response.status === 401 && body?.secretKey === undefined && token === (remembered('session') ?? '')) {
    remember('session', '');
    dispatchEvent(new CustomEvent('signedout', {detail: token && refusal.message}));
  }
  throw refusal;
}

// The cluster admin refuses in JSON, and the port itself in plain text. Anything else is a proxy's.
function refusalOf(status, type, text) {
  if (type === 'application/json') {
    const {text: reason, code} = JSON.parse(text);
    if (reason && code) return failure(told(reason), code);
  }
  if (type.startsWith('text/plain') && (status === 403 || status === 503)) return failure(told(text.trim()), 'UNAVAILABLE');
  return Object.assign(failure(t`The answer was HTTP ${status}, and not from Troupe.`, 'UNCERTAIN'), {silent: true});
}

// ask puts one of the cluster admin's requests to the node. 64-bit integers come back as strings, and bytes as base64.
export const ask = (name, request = {}, signal = undefined) => call('POST', `api/${name}`, request, signal);

export const fromBase64 = text => Uint8Array.from(atob(text), c => c.charCodeAt(0));
export const toBase64 = text => btoa(Array.from(new TextEncoder().encode(text), byte => String.fromCharCode(byte)).join(''));
