// Usage: print_prediction_logits MODEL < TOKENS. Writes the logits of llama.cpp's prediction layer as raw floats: one
// row for each token, and one for the first token again, drafted on from the layer's own hidden state.
#include <cstdio>
#include <vector>

#include "llama.h"

// Evaluates one token, and returns its hidden state.
static std::vector<float> step(llama_context *context, llama_token token, llama_pos position, const float *hidden) {
    size_t columns = llama_model_n_embd_out(llama_get_model(context));
    llama_batch_ext *batch = llama_batch_ext_init(context);
    int index = llama_batch_ext_add_token(batch, 0, token);
    llama_pos positions[4] = {position, position, position, 0};
    llama_batch_ext_set_pos(batch, index, positions);
    llama_batch_ext_set_output_logits(batch, index, true);
    if (hidden) llama_batch_ext_set_embd_state(batch, index, {hidden, 1, columns});
    if (llama_process(context, LLAMA_PROCESS_TYPE_DECODE, batch)) return {};
    llama_batch_ext_free(batch);
    const float *row = llama_get_embeddings_nextn_ith(context, 0);
    return {row, row + columns};
}

int main(int, char **arguments) {
    std::vector<llama_token> tokens;
    for (int token; scanf("%d", &token) == 1;) tokens.push_back(token);
    llama_model_params loading = llama_model_default_params();
    loading.load_mtp = true;
    llama_model *model = llama_model_load_from_file(arguments[1], loading);
    if (!model) return 1;
    llama_context_params settings = llama_context_default_params();
    settings.n_ctx = 256;
    settings.n_threads = settings.n_threads_batch = 1;
    settings.type_k = settings.type_v = GGML_TYPE_F32;
    settings.flash_attn_type = LLAMA_FLASH_ATTN_TYPE_DISABLED;
    llama_context *trunk = llama_init_from_model(model, settings);
    settings.ctx_type = LLAMA_CONTEXT_TYPE_MTP;
    llama_context *layer = llama_init_from_model(model, settings);
    llama_set_embeddings_nextn(trunk, true, false);
    llama_set_embeddings_nextn(layer, true, true);

    size_t vocabulary = llama_vocab_n_tokens(llama_model_get_vocab(model));
    std::vector<float> before(llama_model_n_embd_out(model)), own;
    for (size_t position = 0; position < tokens.size(); position++) {
        own = step(layer, tokens[position], position, before.data());
        fwrite(llama_get_logits_ith(layer, -1), sizeof(float), vocabulary, stdout);
        before = step(trunk, tokens[position], position, nullptr);
    }
    step(layer, tokens[0], tokens.size(), own.data());
    fwrite(llama_get_logits_ith(layer, -1), sizeof(float), vocabulary, stdout);
}
