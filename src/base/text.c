/*
 * text.c
 *		Text at the border of the database: UTF-8, and names that were nearly right.
 */
#include "postgres.h"

#include "common/base64.h"
#include "lib/stringinfo.h"
#include "mb/pg_wchar.h"
#include "parser/scansup.h"
#include "utils/formatting.h"
#include "utils/varlena.h"

#include "base/text.h"

/* Longer words are no slips of the hand, and the edit distance is quadratic. */
#define MAX_SLIP_LENGTH 200
#define MAX_LISTED_WORDS 40

const char *
text_to_utf8(const char *text)
{
	return pg_server_to_any(text, (int) strlen(text), PG_UTF8);
}

const char *
text_from_utf8(const char *utf8)
{
	/* SQL_ASCII keeps bytes as they come. */
	return pg_any_to_server(utf8, (int) strlen(utf8), PG_UTF8);
}

const char *
text_clip(const char *text, int max_bytes)
{
	int length =
		pg_mbcliplen(text, (int) strnlen(text, max_bytes + MAX_MULTIBYTE_CHAR_LEN), max_bytes);

	return text[length] == '\0' ? text : psprintf("%s...", pnstrdup(text, length));
}

char *
text_base64(const void *data, size_t size)
{
	int capacity = pg_b64_enc_len((int) size);
	char *text = palloc0(capacity + 1);

	pg_b64_encode(data, (int) size, text, capacity);
	return text;
}

char *
text_trim(const char *text)
{
	size_t length;

	while (scanner_isspace(*text))
		text++;
	length = strlen(text);
	while (length > 0 && scanner_isspace(text[length - 1]))
		length--;
	return pnstrdup(text, length);
}

/* The edits between two words, or PG_INT32_MAX if one is not plausibly meant for the other. */
static int
slip_distance(const char *word, const char *candidate)
{
	int word_length = (int) strlen(word);
	int candidate_length = (int) strlen(candidate);
	int distance;

	if (word_length > MAX_SLIP_LENGTH || candidate_length > MAX_SLIP_LENGTH)
		return PG_INT32_MAX;

	word = asc_tolower(word, word_length);
	candidate = asc_tolower(candidate, candidate_length);
	distance = varstr_levenshtein(word, word_length, candidate, candidate_length, 1, 1, 1, true);
	if (distance <= (Max(word_length, candidate_length) + 1) / 3)
		return distance;
	if (Min(word_length, candidate_length) >= 3 &&
		(strstr(word, candidate) != NULL || strstr(candidate, word) != NULL))
		return distance;
	return PG_INT32_MAX;
}

const char *
text_nearest(const char *word, List *candidates)
{
	const char *nearest = NULL;
	int least = PG_INT32_MAX;
	ListCell *cell;

	foreach(cell, candidates)
	{
		int distance = slip_distance(word, lfirst(cell));

		if (distance < least)
		{
			least = distance;
			nearest = lfirst(cell);
		}
	}
	return nearest;
}

char *
text_quote_list(List *words, const char *conjunction)
{
	StringInfoData out;
	ListCell *cell;

	initStringInfo(&out);
	foreach(cell, words)
	{
		int position = foreach_current_index(cell);

		if (position == MAX_LISTED_WORDS)
		{
			appendStringInfo(&out, " %s %d more", conjunction, list_length(words) - position);
			break;
		}
		if (position > 0 && position == list_length(words) - 1)
			appendStringInfo(&out, " %s ", conjunction);
		else if (position > 0)
			appendStringInfoString(&out, ", ");
		appendStringInfo(&out, "\"%s\"", (char *) lfirst(cell));
	}
	return out.data;
}

int
errhint_nearest(const char *word, List *candidates, const char *plural)
{
	const char *nearest = text_nearest(word, candidates);

	if (nearest != NULL)
		return errhint("Perhaps you meant \"%s\".", nearest);
	if (candidates == NIL)
		return errhint("There are no valid %s here.", plural);
	return errhint("Valid %s are %s.", plural, text_quote_list(candidates, "and"));
}

bool
text_is_among(const char *text, List *texts)
{
	ListCell *cell;

	foreach(cell, texts)
	{
		if (strcmp(lfirst(cell), text) == 0)
			return true;
	}
	return false;
}
