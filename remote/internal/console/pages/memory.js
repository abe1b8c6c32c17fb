// What the console keeps in the browser: the session, the theme and the language. All its tabs share them.

// A browser that blocks storage throws here. Values then last as long as the page.
let stored = {};
try {
  stored = localStorage;
} catch {}

export const remembered = key => stored[key] || undefined;
export const remember = (key, value) => (stored[key] = value);
