/*
 * text.h
 *		Text at the border of the database: UTF-8, and names that were nearly right.
 */
#ifndef RIVET_TEXT_H
#define RIVET_TEXT_H

#include "nodes/pg_list.h"

/* Both return their argument if it needs no change, and raise an error if it does not convert. */
extern const char *text_to_utf8(const char *text);
extern const char *text_from_utf8(const char *utf8);

extern char *text_trim(const char *text);

/* At most so many bytes of whole characters, and then "..." if there were more. */
extern const char *text_clip(const char *text, int max_bytes);

extern char *text_base64(const void *data, size_t size);

static inline bool
text_is_plain_number(const char *text)
{
	return text[0] != '\0' && text[strspn(text, "0123456789.")] == '\0';
}

/* NULL equals only NULL. */
static inline bool
text_equal(const char *a, const char *b)
{
	return a == NULL || b == NULL ? a == b : strcmp(a, b) == 0;
}

extern bool text_is_among(const char *text, List *texts);

/* The candidate that `word` is most likely a slip for, or NULL if none is near. */
extern const char *text_nearest(const char *word, List *candidates);

/* "a", "b" or "c", given the conjunction "or". */
extern char *text_quote_list(List *words, const char *conjunction);

/* An errhint that offers the nearest candidate, or else all of them as `plural` ("keys"). */
extern int errhint_nearest(const char *word, List *candidates, const char *plural);

#endif
