#include "quantize/openings.h"

#include "strop/chat.h"

namespace strop::shrink {
namespace {

// Either a text, or a question that may follow an earlier turn.
struct Opening {
  const char* text = nullptr;
  const char* question = nullptr;
  const char* earlier_question = nullptr;
  const char* earlier_answer = nullptr;
};

// Some start in mid-sentence, as a window of a long text does.
constexpr Opening kOpenings[] = {
    {"Officials said on Tuesday that the port would stay closed until at least Friday, after a storm tore two "
     "cranes from their rails and left 14,000 homes without power. \"We have never seen damage like this,\" the "
     "mayor told reporters, adding that"},
    {"The river was first bridged in 1847, when the railway reached the northern bank. By the end of the "
     "century the town had three mills, a cathedral and a population of 21,500. During the First World War,"},
    {"She had not meant to stay past midnight, but the letter was still lying on the kitchen table, and her "
     "brother would not look at it.\n\n\"You knew,\" she said. \"You knew all along, didn't you?\"\n\n"},
    {"shares fell 6.2 per cent in early trading, their worst day since March, as the central bank's warning on "
     "inflation outweighed better-than-expected earnings. Analysts at"},
    {"Abstract. Patients with chronic kidney disease (n = 412) were randomly assigned to a low-sodium diet or "
     "to usual care. After 18 months, mean systolic pressure was"},
    {"It took a penalty in the 89th minute to separate the sides, and the visiting manager was furious "
     "afterwards. The result leaves the champions four points clear with"},
    {"Police have arrested two men after a protest outside parliament turned violent on Saturday night. The "
     "opposition, which wants an early election, accused the government of"},
    {"honestly I've tried everything lol. Replaced the battery twice, cleaned the contacts, even took it back "
     "to the shop ($85!!) and it STILL won't start when it's cold. Anyone else"},
    {"Okonkwo, 54, a former rugby coach from Leeds, denies three counts of fraud. Jurors heard that he had \"no "
     "intention whatsoever\" of repaying the charity, whose trustees"},
    {"The genus was described by Lindqvist in 1903 from specimens collected on Sulawesi. Adults have a wingspan of "
     "31–38 mm, and the larvae feed on mistletoe. Unlike"},
    {"Her second album, recorded in a barn in Vermont, swaps the synthesisers of her debut for fiddle and pedal "
     "steel. Critics were divided: one called it"},
    {"The night train will return to the timetable in May, nine years after it was withdrawn, the operator confirmed "
     "on Thursday. A berth will cost from 59 euros, and"},
    {"Whisk the yolks with the sugar until pale, then pour in the scalded cream, a ladle at a time. Strain into "
     "ramekins, and bake at 150°C until"},
    {"whether a belief can be justified by luck alone. Hume would have denied it, though for reasons that few of "
     "his admirers now accept, and Kant's reply"},
    {"Beekeepers lost nearly a third of their hives last winter, according to a survey published on Sunday. "
     "Orchard owners warned that this year's harvest"},
    {"Thereupon the old captain, who had said nothing since supper, knocked out his pipe against the fender, and "
     "declared that in forty years at sea he had"},
    {"Q: You left Mumbai at nineteen. Were your parents upset?\nA: Oh, furious. My dad didn't speak to me for, "
     "like, a year. But you know, looking back,"},
    {"The new handset has a 6.1-inch OLED screen and ships on October 14 for $799. Battery life was middling in "
     "our tests, and the camera still struggles with"},
    {"Under the treaty of 1648 the duchy passed to Sweden, which garrisoned its fortresses but left the guilds and "
     "the Lutheran clergy alone. When the emperor's"},
    {"Glaciers lose mass chiefly by surface melt and by calving. Satellite gravimetry suggests that the rate has "
     "doubled since 2002, although estimates for"},
    {"    def _load(self, path, retries=3):\n        \"\"\"Return the parsed records, or None if the file is "
     "missing.\"\"\"\n        for attempt in range(retries):\n            try:\n"},
    {"#include <stdlib.h>\n#include <string.h>\n\n/* Grows the table once it is three quarters full. */\nstatic "
     "int table_insert(struct table *t, const char *key, void *value)\n{\n"},
    {"import os\nimport re\nfrom collections import defaultdict\n\n__all__ = [\"Scanner\", \"ScanError\"]\n\n"
     "_NAME = re.compile(r\"[A-Za-z_]\\w*\")\n\n\nclass ScanError(ValueError):\n"},
    {"export async function fetchOrders(userId: string, page = 1): Promise<Order[]> {\n  const response = await "
     "fetch(`/api/users/${userId}/orders?page=${page}`);\n  if ("},
    {"        # The header may be split over several lines, so the offset is only\n        # known once the "
     "last of them has been read.\n        if not self.closed and size > 0:\n"},
    {"public final class RateLimiter {\n    private final Map<String, Deque<Long>> calls = new "
     "HashMap<>();\n\n    @Override\n    public synchronized boolean"},
    {"## Installation\n\nRun the script below, and then edit `settings.yaml`:\n\n```bash\nset -euo pipefail\n"
     "for file in \"$DATA_DIR\"/*.csv; do\n"},
    {"impl<'a> Iterator for Tokens<'a> {\n    type Item = Result<Token, Error>;\n\n    fn next(&mut self) -> "
     "Option<Self::Item> {\n        match"},
    {"func (s *Server) handleUpload(w http.ResponseWriter, r *http.Request) {\n\tdefer r.Body.Close()\n\tif err := "
     "s.store.Put(r.Context(), key, r.Body); err != nil {\n"},
    {"/// Returns the node that owns `key`, or nullptr.\ntemplate <class Key>\nNode* Ring::find(const Key& key) const "
     "{\n  auto slot = std::lower_bound("},
    {"SELECT c.name, SUM(o.total) AS spent\nFROM customers c\nLEFT JOIN orders o ON o.customer_id = c.id\nWHERE "
     "o.placed_at >="},
    {"<nav class=\"menu\" aria-label=\"Main\">\n  <ul>\n    <li><a href=\"/pricing\">Pricing</a></li>\n    <li>"},
    {"x = torch.randn(batch, 3, 224, 224, device=device)\nfor epoch in range(args.epochs):\n    "
     "optimizer.zero_grad()\n    loss ="},
    {"2021-03-09T14:02:11Z WARN worker-7 connection reset by peer (attempt 3/5)\nTraceback (most recent call "
     "last):\n  File \""},
    {"services:\n  db:\n    image: postgres:15\n    environment:\n      POSTGRES_DB: shop\n    volumes:\n"},
    {"/*\n * The caller must hold the lock. If the queue is empty, this sleeps until a\n * producer wakes it or the "
     "timeout expires, whichever"},
    {.question = "Why do some metals rust while others don't? Explain it in detail, with examples."},
    {.question = "Write a Python function that merges overlapping date ranges, with tests, and explain how it works."},
    {.question = "Great! Plan both days for me, hour by hour, with prices.",
     .earlier_question = "Can you suggest a city for a weekend away?",
     .earlier_answer = "Lisbon is a good choice: it is sunny, walkable and not too dear."},
    {.question =
         "A tank fills in 12 minutes through one pipe and drains in 20 through another. How long does it take with "
         "both open? Reason step by step."},
    {.question = "Write a short story about a lighthouse keeper who gets a parcel meant for someone else."},
    {.question = "No. Draft a firm email for me, and list my options.",
     .earlier_question = "My landlord won't return my deposit.",
     .earlier_answer = "I'm sorry to hear that. Did they give a reason?"},
    {.question = "Give me a JSON schema for a library's loans, and the SQL that finds overdue books."},
    {.question = "Explique-moi les causes de la Révolution française, puis traduis ta réponse en anglais."},
    {.question = "Summarise the arguments for and against rent control in a table."},
    {.question = "I've had a headache for three days and can't sleep. What should I do?"},
    {.question = "Why does my React component render twice, and how do I stop it?"},
    {.question = "Translate into Spanish, then explain the grammar: \"I wish you had told me sooner.\""},
    {"Theorem 2. Let $f: [a, b] \\to \\mathbb{R}$ be continuous, with $\\int_a^b f(x)^2 \\, dx = 0$. Then $f = "
     "0$.\n\nProof. Suppose"},
    {"Die Stadt will bis 2030 alle Buslinien auf Strom umstellen. Das teilte die Verwaltung am Montag mit. "
     "Kritiker bemängeln jedoch, dass"},
    {"| Year | Country | Output (tonnes) | Change |\n|---|---|---|---|\n| 2019 | Chile | 5,787,400 | -0.8% |\n| "
     "2019 | Peru |"},
    {"El ministerio anunció ayer un plan contra la sequía que afecta al sur del país desde hace tres años. "
     "Según los agricultores,"},
    {"近年来，越来越多的年轻人选择回到家乡创业。专家认为，这一现象的主要原因是"},
    {"7.2 Termination. Either party may end this Agreement on thirty (30) days' written notice if the other (a) "
     "fails to pay any amount when due, or (b)"},
    {"Учёные обнаружили на дне озера остатки древнего поселения. По словам руководителя экспедиции,"},
    {"Le tribunal a ordonné mercredi la suspension des travaux, estimant que l'étude d'impact était insuffisante. "
     "Les riverains,"},
    {"Nel 1962 si trasferì a Torino, dove lavorò come operaio prima di dedicarsi alla pittura. Le sue prime opere"},
    {"O governo prometeu reduzir os impostos sobre os combustíveis, mas os caminhoneiros dizem que"},
    {"أعلنت وزارة الصحة اليوم عن افتتاح مستشفى جديد في"},
    {"{\"id\": 48213, \"status\": \"shipped\", \"items\": [{\"sku\": \"KB-204\", \"qty\": 2, \"price\": 39.9}, {"},
    {"Problem 14. A fair die is rolled 5 times. The chance of exactly two sixes is C(5,2) * (1/6)^2 * (5/6)^3 = "
     "1250/7776, so"},
    {"[12] Haddad, R., & Novak, P. (2017). Soil carbon under no-till farming. Agronomy Letters, 44(3), 211-229.\n[13]"},
    {"Subject: Re: Q3 budget (URGENT)\n\nHi Priya,\n\nThanks for the figures. Before Friday's call, could you"},
    {"京都の朝は早い。まだ観光客のいない通りを歩いていると、"},
};

// Empty if the model has no template that takes this chat. Quantising needs none, so that is no error.
std::vector<TokenId> in_template(const Tokenizer& tokenizer, const Opening& opening) {
  std::vector<ChatMessage> messages;
  if (opening.earlier_question != nullptr)
    messages = {{"user", opening.earlier_question}, {"assistant", opening.earlier_answer}};
  messages.push_back({"user", opening.question});
  try {
    const std::optional<ChatTemplate> chat = ChatTemplate::find(tokenizer);
    return chat ? chat->encode(messages) : std::vector<TokenId>{};
  } catch (const Error&) {
    return {};
  }
}

}  // namespace

std::vector<std::vector<TokenId>> varied_openings(const Tokenizer& tokenizer, const std::vector<TokenId>& bos,
                                                  int count) {
  std::vector<std::vector<TokenId>> openings(count);
  for (std::size_t index = 0; index < openings.size(); ++index) {
    const Opening& opening = kOpenings[index * std::size(kOpenings) / count];
    std::vector<TokenId>& ids = openings[index];
    if (opening.text == nullptr) ids = in_template(tokenizer, opening);
    if (!ids.empty()) continue;
    ids = tokenizer.encode(
        opening.text != nullptr ? opening.text : "Question: " + std::string(opening.question) + "\nAnswer:", false);
    ids.insert(ids.begin(), bos.begin(), bos.end());
  }
  return openings;
}

}  // namespace strop::shrink
