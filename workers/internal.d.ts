// Modules of workerd that only an extension may import.

declare module "cloudflare-internal:workers" {
  const entrypoints: object;
  export default entrypoints;
}
