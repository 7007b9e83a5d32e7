export default async function calendar({ date }, context) {
  const days = JSON.parse(await context.read("events.json"));
  return { events: days[date] ?? [] };
}
