/*
 * parquet_dictionary.h
 *		The distinct values of a column chunk, for as long as listing them pays.
 */
#ifndef RIVET_PARQUET_DICTIONARY_H
#define RIVET_PARQUET_DICTIONARY_H

#include "format/parquet_plain.h"

typedef struct ParquetDictionary
{
	ParquetValues entries;
	uint32 count;

	/* The rest is private. */
	uint32 max_count;
	Size max_size;
	char *data;		 /* of `entries` */
	uint32 *offsets; /* of each byte array in `data` */
	uint32 *slots;	 /* a hash table of indexes plus one; none until the chunk's first page */
	int slot_bits;
	Size seen; /* values, in this chunk */
	bool closed;
	int resting; /* chunks that go by without another try */
} ParquetDictionary;

/* Takes at most `memory` bytes, from the current context. */
extern void parquet_dictionary_init(ParquetDictionary *dictionary, ParquetType type, int width,
									Size memory);

/*
 * Finds or adds each of a page's `count` values.  Returns false, with the entries as they were, if
 * this page and the rest of the chunk are better off plain.
 */
extern bool parquet_dictionary_encode(ParquetDictionary *dictionary, const ParquetValues *values,
									  Size count, bool is_last_page, uint32 *indexes);

/* Empties it for the next chunk. */
extern void parquet_dictionary_reset(ParquetDictionary *dictionary);

#endif
