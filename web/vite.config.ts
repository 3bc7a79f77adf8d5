import { defineConfig } from "vite";

export default defineConfig({
  base: "./",
  build: {
    outDir: "../src/turnlog/server/static",
    emptyOutDir: true,
    // The content security policy allows no font from a data: address.
    assetsInlineLimit: 0,
    modulePreload: { polyfill: false },
    license: { fileName: "licenses.md" },
  },
  // The Host header is passed on unchanged, so that the server's check of a write's origin holds.
  server: { proxy: { "/v1": { target: "http://127.0.0.1:8700" } } },
});
