// Checks the custom resources on standard input against schemas generated from their projects' CRDs.
import { readFileSync } from "node:fs";

const packages = { "keda.sh": "keda", "monitoring.coreos.com": "prometheus-operator" };

for (const resource of JSON.parse(readFileSync(0, "utf8"))) {
  const group = resource.apiVersion.split("/")[0];
  const kinds = await import(`@kubernetes-models/${packages[group]}/${resource.apiVersion}/${resource.kind}`);
  new kinds[resource.kind](resource).validate();
  console.log(resource.kind);
}
