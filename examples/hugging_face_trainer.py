"""Fine-tuning a small language model on texts with a Hugging Face Trainer, as a `Custom` model.

It needs `pip install transformers accelerate`, and downloads 90 MB on its first run.
"""

import accelerate  # noqa: F401  A Trainer needs it.
import torch
import transformers
from transformers import AutoModelForSequenceClassification, AutoTokenizer, Trainer, TrainingArguments

import foldwise as fw

NAME = "sentence-transformers/all-MiniLM-L6-v2"
TOPICS = {
    "food": "bread soup cheese rice pasta butter salad onions cake noodles beans pizza yoghurt ham honey",
    "sport": "tennis football golf rugby cricket hockey rowing boxing cycling skiing judo baseball fencing "
    "swimming volleyball",
}
texts = [f"We talked about {word}." for words in TOPICS.values() for word in words.split()]
topics = [topic for topic, words in TOPICS.items() for _ in words.split()]
transformers.logging.set_verbosity_error()


def train(texts, y, classes, seed, folder, log, epochs):
    tokenizer = AutoTokenizer.from_pretrained(NAME)
    # Loaded anew in each fit, so that no fit starts from another's training.
    model = AutoModelForSequenceClassification.from_pretrained(NAME, num_labels=len(classes))
    model.base_model.embeddings.requires_grad_(False)  # Half the weights, and little to gain.
    codes = {name: code for code, name in enumerate(classes)}
    rows = [{**tokenizer(text), "labels": codes[label]} for text, label in zip(texts, y, strict=True)]
    arguments = TrainingArguments(
        output_dir=str(folder),
        seed=seed,
        num_train_epochs=epochs,
        learning_rate=3e-4,
        logging_strategy="epoch",
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
        dataloader_pin_memory=False,
    )
    trainer = Trainer(model, arguments, train_dataset=rows, processing_class=tokenizer)
    trainer.remove_callback(transformers.PrinterCallback)
    trainer.train()
    for figures in trainer.state.log_history:
        if "loss" in figures:
            log(loss=figures["loss"])
    model.eval().cpu()

    @torch.no_grad()
    def predict(texts):
        return model(**tokenizer(texts, padding=True, return_tensors="pt")).logits.softmax(dim=1)

    return predict


result = fw.cross_validate(fw.Custom(train), texts, topics, cv=2, epochs=3, n_jobs=1)
print(result)
predicted = result.predict(["Is there any porridge left?", "She won the badminton final."])
print(predicted)
assert result.summary.estimate["roc_auc"] > 0.9
assert list(predicted) == ["food", "sport"]
