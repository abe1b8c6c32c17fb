// All of the console's own text passes through t, so that it follows the browser's language.

// t is a tag for a template: t`Moved ${count} to ${link}`. It gives a string or, if a value is an element, a list of children.
export function t(pieces, ...values) {
  const parts = pieces.flatMap((piece, i) => (i < values.length ? [piece, values[i]] : [piece]));
  return parts.some(part => typeof part === 'object') ? parts : parts.join('');
}

// told is for a sentence that a node has written in English, such as a finding or a refusal.
export const told = text => text;
