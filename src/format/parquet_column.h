/*
 * parquet_column.h
 *		One leaf column: its open page, and the finished pages of its chunk in the open row group.
 *
 * Rows only append plain values and levels.  Dictionaries, statistics and compression wait until a
 * page is cut, which happens between rows; so a value is taken back by restoring three sizes.
 */
#ifndef RIVET_PARQUET_COLUMN_H
#define RIVET_PARQUET_COLUMN_H

#include "format/parquet.h"
#include "format/parquet_dictionary.h"
#include "format/parquet_statistics.h"
#include "format/parquet_zstd.h"

/* Bytes that stay at `home` unless one row overfills that. */
typedef struct ParquetBuffer
{
	char *data;
	Size size;
	Size limit; /* beyond it, the page is due to be cut */
	Size capacity;
	char *home;
	Size home_capacity;
} ParquetBuffer;

/* What the columns of one writer share. */
typedef struct ParquetPages
{
	MemoryContext context;
	ParquetZstd *zstd; /* NULL for no compression */
	Size excess;	   /* what the current row put past the limits of pages, until one is cut */

	ParquetOutput output;
	void *argument;
	int64 offset; /* in the file */
	int ncolumns;

	/* The rest is private. */
	ParquetBuffer group; /* every column's finished pages, which never leave home */
	ParquetBuffer encoded;
	ParquetBuffer indexes;
	ParquetBuffer compressed;
	StringInfoData header;
} ParquetPages;

typedef struct ParquetPage ParquetPage;

/* Begins as zeros. */
typedef struct ParquetChunk
{
	ParquetPage *first;
	ParquetPage *last;
	int64 nlevels;
	int64 uncompressed_size;
	ParquetStatistics statistics;
} ParquetChunk;

typedef struct ParquetColumn
{
	ParquetBuffer values;
	ParquetBuffer definitions; /* a byte for each value or NULL */
	ParquetBuffer repetitions; /* likewise, but only below a list */
	Size nulls;
	ParquetPages *pages;
	ParquetType type;
	int width;
	int max_definition;
	int max_repetition;

	LogicalKind kind;
	List *path; /* of names */
	ParquetDictionary dictionary;
	ParquetHabit plain_habit;
	ParquetHabit index_habit;
	ParquetChunk chunk;
} ParquetColumn;

extern ParquetPages *parquet_pages_create(int ncolumns, ParquetCompression compression,
										  ParquetOutput output, void *argument);
extern void parquet_pages_output(ParquetPages *pages, const void *data, Size size);

extern void parquet_column_init(ParquetColumn *column, ParquetPages *pages, const LogicalType *type,
								List *path, int max_definition, int max_repetition);

/* Cuts the open page if it is due.  Returns false if the row group has no room for it. */
extern bool parquet_column_cut_page(ParquetColumn *column);

/* Outputs the chunk, and writes its ColumnChunk.  Returns its size before compression. */
extern int64 parquet_column_end_chunk(ParquetColumn *column, Thrift *thrift);

/* For when every column has ended its chunk. */
extern void parquet_pages_end_group(ParquetPages *pages);

extern void parquet_buffer_overfill(ParquetBuffer *buffer, ParquetPages *pages, Size size);

/* Appends `size` bytes, which the caller fills in. */
static inline char *
parquet_buffer_extend(ParquetBuffer *buffer, ParquetPages *pages, Size size)
{
	Size used = buffer->size;

	if (unlikely(used + size > buffer->limit))
		parquet_buffer_overfill(buffer, pages, size);
	buffer->size = used + size;
	return buffer->data + used;
}

#endif
