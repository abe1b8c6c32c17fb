// ask puts one of clusteradmin.proto's requests to the node. 64-bit integers come back
// as strings, and bytes as base64. A refusal is thrown as an Error with its code.
export async function ask(name, request = {}, signal = undefined) {
  let response;
  try {
    response = await fetch(`api/${name}`, {method: 'POST', headers: {'Content-Type': 'application/json'}, body: JSON.stringify(request), signal});
  } catch {
    throw Object.assign(new Error(`The name server at ${location.host} does not answer.`), {code: 'UNCERTAIN'});
  }
  const answer = await response.json().catch(() => null);
  if (response.ok && answer) return answer;
  throw Object.assign(new Error(answer?.text ?? `The answer was HTTP ${response.status}, and not from Troupe.`), {code: answer?.code ?? 'UNCERTAIN'});
}

export const fromBase64 = text => Uint8Array.from(atob(text), c => c.charCodeAt(0));
export const toBase64 = text => btoa(Array.from(new TextEncoder().encode(text), byte => String.fromCharCode(byte)).join(''));
