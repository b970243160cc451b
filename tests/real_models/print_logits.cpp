// Usage: print_logits MODEL POSITIONS < TOKENS. Writes llama.cpp's logits for the last positions as raw floats.
#include <cstdio>
#include <cstdlib>
#include <vector>

#include "llama.h"

int main(int, char **arguments) {
    std::vector<llama_token> tokens;
    for (int token; scanf("%d", &token) == 1;) tokens.push_back(token);
    llama_model *model = llama_model_load_from_file(arguments[1], llama_model_default_params());
    if (!model) return 1;
    llama_context_params settings = llama_context_default_params();
    settings.n_ctx = settings.n_batch = tokens.size() + 256;
    settings.n_threads = settings.n_threads_batch = 2;
    settings.type_k = settings.type_v = GGML_TYPE_F32;
    settings.flash_attn_type = LLAMA_FLASH_ATTN_TYPE_DISABLED;
    llama_context *context = llama_init_from_model(model, settings);
    size_t done = 0, vocabulary = llama_vocab_n_tokens(llama_model_get_vocab(model));
    for (size_t end = tokens.size() - atoi(arguments[2]) + 1; end <= tokens.size(); done = end++) {
        if (llama_decode(context, llama_batch_get_one(&tokens[done], end - done))) return 1;
        fwrite(llama_get_logits_ith(context, -1), sizeof(float), vocabulary, stdout);
    }
}
