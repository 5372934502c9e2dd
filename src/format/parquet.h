/*
 * parquet.h
 *		Rows as Parquet files, streamed with bounded memory.
 */
#ifndef RIVET_PARQUET_H
#define RIVET_PARQUET_H

#include "row/plan.h"

typedef enum ParquetCompression
{
	PARQUET_ZSTD,
	PARQUET_NONE,
} ParquetCompression;

typedef struct ParquetWriter ParquetWriter;

/* Gets a file's bytes in order.  They last only until it returns. */
typedef void (*ParquetOutput)(void *argument, const void *data, size_t size);

/* Writes one file after another.  It lives in the current memory context. */
extern ParquetWriter *parquet_writer_create(const RowPlan *plan, ParquetCompression compression,
											ParquetOutput output, void *argument);

/* Rejects the widest values of a row that would take more bytes before compression. */
extern void parquet_limit_row_size(ParquetWriter *writer, int max_size);

/* Begins a file if none is open. */

/* Both return false if the row is rejected.  The second writes nothing in any case. */
extern bool parquet_write_row(ParquetWriter *writer, const Row *row);
extern bool parquet_try_row(ParquetWriter *writer, const Row *row);

/* Ends the file, which may have no rows. */
extern void parquet_finish_file(ParquetWriter *writer);

#endif
