// node score.js HOST:PORT MODEL '{"column": value, ...}'
const path = require("node:path");
const grpc = require("@grpc/grpc-js");
const loader = require("@grpc/proto-loader");

const [address, model, row] = process.argv.slice(2);
const definition = loader.loadSync(path.join(__dirname, "../../proto/latentd/v1/latent_service.proto"));
const { LatentService } = grpc.loadPackageDefinition(definition).latentd.v1;
const client = new LatentService(address, grpc.credentials.createInsecure());

// Raw values go as they are. The empty string is a missing value.
const columns = Object.entries(JSON.parse(row)).map(([name, value]) =>
  typeof value === "number" ? { name, numbers: [value] } : { name, text: [String(value ?? "")] },
);

client.score({ model, rows: { columns }, explain: 1 }, (error, answer) => {
  if (error) throw error;
  const cause = answer.causes[0].causes[0].column;
  console.log(JSON.stringify({ score: answer.score[0], anomaly: answer.anomaly[0], cause }));
});
